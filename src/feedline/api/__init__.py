"""The fluent front, which builds a plan and hands it on."""
