"""`probe_transfer`: does a probe hold on another data set?"""
