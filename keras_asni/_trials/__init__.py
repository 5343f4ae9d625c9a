"""Experiment infrastructure that `compare` and every study share.

A search proposes trials, `TrialRunner` executes those that `TrialStore` lacks, and `statistics`
and `plots` report the resulting records.
"""
