"""Carries out each kind of statement."""

from kalends_frontend.statements.dispatch import Statements

__all__ = ["Statements"]
