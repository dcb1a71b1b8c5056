"""Word lattices: their files, their expansion under a language model, and their best paths."""

from manystream.rescoring.lattices.files import read_lattices, write_lattices
from manystream.rescoring.lattices.lattice import Lattice

__all__ = ["Lattice", "read_lattices", "write_lattices"]
