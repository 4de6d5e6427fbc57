""".npz: a zip file with one .npy member per tensor.

    member  .npy header | array | for strings, the length of each (np.load ignores them)

What .npy can't say is a JSON note in the member's zip extra field 0x6674, in both of its headers:

    version  1
    dtype    TensorFlow's name, where the array has another dtype
    shape    where the array is flat bytes: a variant, or strings that padding would blow up
    lengths  the NumPy type of the lengths after the array
    name     hex of the tensor's name, where zip can't hold it

This layout is a stored format: files of every released version must keep opening.
"""

NOTE_FIELD = 0x6674
VERSION = 1
SUFFIX = ".npy"
