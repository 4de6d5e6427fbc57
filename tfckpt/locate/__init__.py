"""From whatever the user points at to the files of one checkpoint.

resolver     the rules, in order; the only module that guesses or warns
location     a checkpoint's place, and the names that mean exactly it
survey       what a folder holds
state_file   the text of `checkpoint`; following: where its path leads today
failures     the cause, once nothing was found
"""
