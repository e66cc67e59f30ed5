"""Decides when each derived table is computed, and on which frontend. Only the leader does this.

A frontend is called for two reasons. An **occurrence** of a continuous query falls due by the
calendar. A **refresh** brings a derived table of either kind up to date with its sources, which for
a continuous query is a repair. One such call is a **run**.

    driver        the threads that give the core its events, and carry out its instructions
    poller        asks datanodes which tables have changed
    core          starts and ends runs, with no clock, socket or thread inside
    runs          the runs under way, and the limit for each frontend
    occurrences   which occurrences are due; it has a `task` for each continuous query
    refreshes     which refreshes are due; it has a `refresh_task` for each derived table
    clock, timers the time, and what is to happen at some time

Only a query's progress is durable. A new leader refreshes every table once, and so misses nothing.
"""
