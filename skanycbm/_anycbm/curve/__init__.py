"""`intervention_curve`: what do corrections gain?"""
