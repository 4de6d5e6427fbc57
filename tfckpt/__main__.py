import sys

from tfckpt.cli import start

sys.exit(start())
