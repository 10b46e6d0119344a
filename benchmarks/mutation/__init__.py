"""Mutation testing: what share of small, random changes to the statistics do the tests notice?

``mutants`` makes the changes, ``judges`` runs pytest, ``trial`` decides which tests meet which mutants, and
``__main__`` is ``./dev mutate``.
"""
