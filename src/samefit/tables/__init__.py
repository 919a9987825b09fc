"""`samefit fit`: a user's own table, fitted to R's answer or refused with the cause.

A fit of arrays imports only NumPy and a few small modules, so that its first call is quick too.
"""
