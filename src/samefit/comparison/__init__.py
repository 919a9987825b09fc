"""The upgrade guard: do two sides give the same answers, at the same speed?"""
