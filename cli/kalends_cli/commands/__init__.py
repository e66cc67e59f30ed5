"""The commands' flags and help, with a module for each family of commands.

To show any help, every one of these modules is imported. So a command imports what does its work
only when it runs. A command's docstring is its help.
"""
