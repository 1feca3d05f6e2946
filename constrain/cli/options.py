"""Options that several commands share."""

from typing import Annotated

from typer import Option

from constrain.schema.tables import options

Whitespace = Annotated[
    options.Whitespace, Option(help="Whether the model may put spaces and newlines.")
]
KeyOrder = Annotated[options.KeyOrder, Option(help="Which keys keep the schema's order.")]
ExtraKeys = Annotated[
    bool, Option("--extra-keys", help="Allow keys that an object's schema does not mention.")
]
AllKeys = Annotated[bool, Option("--all-keys", help="Write each optional key that may be null.")]
Exact = Annotated[
    bool, Option("--exact", help="Refuse a schema that could only be enforced by narrowing it.")
]
Device = Annotated[
    str | None, Option(help="A torch device, such as cpu or cuda:1.  [default: cuda if present]")
]
