"""From whatever path the user gives to the files of one checkpoint.

`resolve` returns a `Location`, or raises an error that says what is there instead. It warns when
it had to guess, and refuses when several guesses are equally good.

resolve.py      the rules, in the order in which they are tried
choose.py       the rules for a folder
location.py     where one checkpoint lies, and how to find it from an exact name
listing.py      what a folder holds
state_file.py   the text file `checkpoint`, and where the path in it leads
graph_file.py   the graph that goes with a checkpoint
unfinished.py   saves that TensorFlow did not finish
not_found.py    the errors for when nothing is found
"""
