"""The setting in which a statement runs, whether a user or the config leader asked for it.

`request` ties one statement to the frontend's shared services, `running` lists the statements under
way, and `monitoring` counts, logs and traces each of them.
"""
