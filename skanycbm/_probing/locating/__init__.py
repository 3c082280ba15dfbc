"""`locate`: where in an input is a concept read?"""
