"""Tests of the search for linked assets."""
