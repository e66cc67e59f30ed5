"""What a statement runs in, whoever asked for it: a user, or the config leader.

`request` ties one statement to the frontend's shared services, `running` lists the statements
under way, and `monitoring` counts, logs and traces each of them.
"""
