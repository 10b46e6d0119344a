"""Inputs and stores: where data lives, what it must look like, and how it is read and written."""
