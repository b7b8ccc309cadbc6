"""A daemon under many clients and upheavals at once. run.py is the program."""
