"""The terminals that `%import common` offers, as regular expressions."""

_INTEGER = "[0-9]+"
_DECIMAL = rf"{_INTEGER}\.[0-9]*|\.{_INTEGER}"
_EXPONENT = f"[eE][+-]?{_INTEGER}"
_FLOAT = f"{_INTEGER}{_EXPONENT}|(?:{_DECIMAL})(?:{_EXPONENT})?"

COMMON = {
    "DIGIT": "[0-9]",
    "HEXDIGIT": "[0-9a-fA-F]",
    "INT": _INTEGER,
    "SIGNED_INT": f"[+-]?{_INTEGER}",
    "DECIMAL": _DECIMAL,
    "_EXP": _EXPONENT,
    "FLOAT": _FLOAT,
    "SIGNED_FLOAT": f"[+-]?(?:{_FLOAT})",
    "NUMBER": f"{_FLOAT}|{_INTEGER}",
    "SIGNED_NUMBER": f"[+-]?(?:{_FLOAT}|{_INTEGER})",
    "ESCAPED_STRING": r'"(?:[^"\\]|\\.)*"',
    "LETTER": "[a-zA-Z]",
    "LCASE_LETTER": "[a-z]",
    "UCASE_LETTER": "[A-Z]",
    "WORD": "[a-zA-Z]+",
    "CNAME": "[a-zA-Z_][a-zA-Z0-9_]*",
    "WS": r"[ \t\f\r\n]+",
    "WS_INLINE": r"[ \t]+",
    "CR": r"\r",
    "LF": r"\n",
    "NEWLINE": r"(?:\r?\n)+",
    "SH_COMMENT": r"#[^\n]*",
    "C_COMMENT": r"/\*(?:[^*]|\*+[^*/])*\*+/",
    "CPP_COMMENT": r"//[^\n]*",
    "SQL_COMMENT": r"--[^\n]*",
}
