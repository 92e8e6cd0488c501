"""A LiteLLM callback that writes the rows which its loggers and its table of spend logs would get."""

import json

from litellm.integrations.custom_logger import CustomLogger
from litellm.proxy.spend_tracking.spend_tracking_utils import get_logging_payload


def append(name, row):
    with open(name, "a") as log:
        log.write(json.dumps(row, default=str) + "\n")


class Writer(CustomLogger):
    async def async_log_success_event(self, kwargs, response_obj, start_time, end_time):
        append("standard.jsonl", kwargs["standard_logging_object"])
        row = get_logging_payload(kwargs, response_obj, start_time, end_time)
        append("spend.jsonl", row)


writer = Writer()
