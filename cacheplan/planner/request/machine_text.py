"""Recognises user messages that a program wrote. In doubt, a message is a person's."""

import re

_OUTPUT_TAGS = "tool_response|tool_result|tool_output|function_results|observation"
_NOTICE_TAGS = (
    "system-reminder|local-command-(?:stdout|stderr|caveat)|bash-(?:stdout|stderr)|task-notification"
    "|environment_context|environment_details|turn_aborted"
)
_OUTPUT = re.compile(rf"<({_OUTPUT_TAGS})(?: [^<>]*)?>")
_OUTPUT_OR_NOTICE = re.compile(rf"\s*<({_OUTPUT_TAGS}|{_NOTICE_TAGS})(?: [^<>]*)?>")
_DATA_NOTICE = re.compile(
    r"(?s)\s*<(?:local-command-std|bash-std|task-notification"
    r"|system-reminder>.{0,600}?(?:(?:\n *\d+[\t→][^\n]*){3}|<new-diagnostics>|\"diagnostics\":))"
)
_INSTRUCTIONS = re.compile(r"\b(?:AGENTS|CLAUDE|GEMINI|SKILL)\.md\b")
_RETURN_CODE = re.compile(r"(?:<exception>[^<]*</exception>\s*)?<returncode>-?\d+</returncode>")
_OBSERVATION = re.compile(r"(?i)observation:( *\n)?")
_ACTION = re.compile(r"(?m)^(?:Action(?: Input)?:|<function=|<execute_|<tool_call>)")


def is_machine_text(text: str, previous_reply: str = "") -> bool:
    """Whether all of a user's block is a command's output or an application's notice."""
    return _only_elements(text.strip()) or is_command_output(text, previous_reply)


def is_command_output(text: str, previous_reply: str = "") -> bool:
    """Whether all of a user's block is the outcome of what the model asked for in its previous reply."""
    text = text.strip()
    if _RETURN_CODE.match(text):
        return text.endswith(("</output>", "</output_tail>", "</returncode>"))
    if label := _OBSERVATION.match(text):
        # People make observations too, also about code that they were just shown.
        return bool(_ACTION.search(previous_reply) or (label[1] and previous_reply.rstrip().endswith("```")))
    return bool(_OUTPUT.match(text)) and _only_elements(text)


def _only_elements(text: str) -> bool:
    """Applications put their notices before, after and around a person's words."""
    end = 0
    while opening := _OUTPUT_OR_NOTICE.match(text, end):
        closing = f"</{opening[1]}>"
        if (at := text.find(closing, opening.end())) < 0:
            return False
        end = at + len(closing)
    return 0 < end == len(text)


def is_data_notice(text: str) -> bool:
    """Whether a user's block is an application's notice that shows a file, diagnostics or a job's output.

    Other notices can hold standing instructions.
    """
    return bool(_DATA_NOTICE.match(text)) and _only_elements(text.strip()) and not _INSTRUCTIONS.search(text)
