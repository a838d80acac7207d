"""This folder holds what every other one needs: origins, errors, files and addresses."""
