"""`class_rules`: short rules that imitate the black box."""
