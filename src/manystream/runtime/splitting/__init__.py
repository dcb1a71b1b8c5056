"""Divide a batch among workers of unequal speed."""

from manystream.runtime.splitting.estimates import Curve, Worker
from manystream.runtime.splitting.splitter import Splitter

__all__ = ["Curve", "Splitter", "Worker"]
