"""Stages that only draw and report."""
