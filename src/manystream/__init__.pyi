from .lm import LanguageModel as LanguageModel
from .runtime.errors import ClusterError as ClusterError
from .runtime.errors import DataError as DataError
from .runtime.errors import DeviceError as DeviceError
from .runtime.errors import DivergenceError as DivergenceError
from .runtime.errors import InputError as InputError
from .runtime.errors import ManystreamError as ManystreamError
from .runtime.errors import OptionError as OptionError
from .runtime.errors import OutputError as OutputError

__version__: str
