"""`check_model`: do a model's answers hold when its inputs are edited?"""
