"""Lazy tensors. Every reader yields pieces, every edit maps them, every writer consumes them."""

from tfckpt.pieces.piece import Piece

Pieces = dict[str, Piece]
