"""Record what Python's Jinja2, set up as transformers does, makes of the test inputs.

    python3 python.py TEMPLATE_FOLDER... > python.json
"""

import datetime
import hashlib
import json
import pathlib
import sys
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.nodes
import jinja2.parser
import jinja2.sandbox

HERE = pathlib.Path(__file__).parent


class Generation(jinja2.ext.Extension):
    """The generation tag only marks text for training."""

    tags = {"generation"}

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def main() -> None:
    env = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols, Generation]
    )
    env.filters.update(tojson=to_json, from_json=json.loads)
    env.globals.update(raise_exception=refuse, strftime_now=datetime.datetime(2026, 1, 2).strftime)

    snippets = (HERE / "snippets.jinja").read_text().split("\n====\n")
    conversations = json.loads((HERE / "conversations.json").read_text())
    hashes = {}
    for path in sorted(p for folder in sys.argv[1:] for p in pathlib.Path(folder).glob("*.jinja")):
        template = env.from_string(path.read_text())
        for name, variables in conversations.items():
            defaults = dict(bos_token="<s>", eos_token="</s>", tools=None, documents=None, add_generation_prompt=True)
            try:
                text = template.render(defaults | variables)
            except (jinja2.TemplateError, TypeError):
                continue
            hashes.setdefault(path.stem, {})[name] = hashlib.sha256(text.encode()).hexdigest()[:12]
    print(json.dumps({"snippets": [env.from_string(s).render() for s in snippets], "prompts": hashes}, indent=1))


main()
