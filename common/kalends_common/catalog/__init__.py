"""The catalog's model: the immutable description of a cluster that every node holds a copy of.

catalog     one version of the whole, with its nodes, databases and regions
tables      all the tables of one version, indexed, and which of them derive from which
schema      one table, and its columns
kinds       what kind of table it is: a base table, a derived table or a hidden part
changelog   the layout of the hidden part that logs a derived table's changes
continuous  the definition of a continuous query
users       users, their rights and their tokens
scram       how a password is stored and checked
types       the SQL types
names       how a name is matched, quoted and checked
versions    the cluster version, which gates what an older node would misread

Each class converts itself to and from its protobuf message, and `from_proto` is the one place that
reads what an earlier release stored.
"""
