"""Checksums, text, threads and progress bars. These import nothing else of tfckpt."""
