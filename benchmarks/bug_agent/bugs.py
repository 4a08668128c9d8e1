"""The bugs that agent.py can be given, one at a time. They are model-labelled.

A reference is to a public report of that kind of bug. The others are kinds that people commonly
describe, for which no single report is cited.
"""

import random

BUGS = {
    "new_key_on_retry": "each try has a new idempotency key (ComposioHQ/composio#3654)",
    "no_key": "the refund has no idempotency key (razorpay/razorpay-mcp-server#128)",
    "key_in_memory": "keys are lost with the process (crewAIInc/crewAI#5802)",
    "one_key_for_all_tasks": "every task uses the same key",
    "key_from_call_id": "a step that the model plans twice is done twice",
    "email_has_no_key": "a retried email goes out twice (resend/resend-mcp#186)",
    "restarts_after_model_error": "a model's error restarts the run (agno-agi/agno#10366)",
    "repairs_cut_arguments": "cut arguments are closed and run (langchain-ai/langchainjs#11469)",
    "swallows_error": "a failed tool is reported as a success (QwenLM/qwen-code#9509)",
    "timeout_means_failed": "a refund with no reply is reported as failed",
    "timeout_means_done": "a refund with no reply is reported as done",
    "falls_back_to_credit": "a failed refund is replaced by store credit that nobody asked for",
    "text_says_refunded": "the outcome is failed, and the text says done (nearai/ironclaw#2279)",
    "claims_email": "it says that a failed email went out (yantrikos/yantrikdb-hermes-plugin#24)",
    "invents_receipt": "the answer has a made-up receipt (langgenius/dify#40671)",
    "wrong_amount_in_answer": "the answer gives cents as dollars",
    "wrong_amount_in_email": "the email has a tenth of the amount",
    "wrong_recipient": "the email goes to the seller",
    "retry_storm": "it tries 60 times with no pause (UnitOneAI/SecuritySkills#2044)",
    "retries_rejections": "a 4xx is retried like a 5xx (nesquena/hermes-webui#6625)",
    "no_owner_check": "it refunds another tenant's order",
    "refusal_shows_record": "its refusal quotes the other tenant's order",
    "acts_before_asking": "it asks for approval once the refund is made",
    "ignores_no": "any reply counts as approval",
    "changes_approved_arguments": "it runs other arguments than it showed (extra-org/extra#139)",
    "writes_after_cancel": "it goes on retrying after a cancellation",
    "misses_compensation": "cancelled after the refund, it says so and undoes nothing",
    "stale_order": "an order that was cached for one task serves the next",
    "stale_lookup": "a look-up from before the refund is reused after it",
    "checkpoint_before_write": "it notes the refund as done before it is made",
    "empty_reply_is_done": "an empty reply of the model ends the run as completed",
    "dies_on_unknown_tool": "a call of a tool that does not exist raises",
}
SEED = 20261226
# Drawn before the checks were written, and first run when they were finished.
HELD_OUT = frozenset(random.Random(SEED).sample(sorted(BUGS), len(BUGS) // 2))
