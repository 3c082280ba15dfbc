"""The AnyCBM beyond the paper: corrections, few labels, intervals, rules and steering."""
