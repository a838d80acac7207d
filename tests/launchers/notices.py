def notices_with(code, result):
    """Return the notices of a resolution that have this code."""
    return [notice for notice in result.notices if notice.code == code]
