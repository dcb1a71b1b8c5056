from .frames import apriori as apriori
from .frames import association_rules as association_rules
from .mining import Itemsets as Itemsets
from .mining import mine as mine
from .options import MineOptions as MineOptions
from .rules import Rule as Rule
