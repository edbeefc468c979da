"""What all of the console's forms have in common.

Each act has two routes under one path. The GET says what will happen and shows a form. The POST of that form does it,
leaves a message in the session, and redirects to the page that the person came from. That page shows the message.

An act holds only for what was shown. So a form carries the UID of its object and the version of the record, the pause
or the trip. It also carries a random value, `once`, by which a form that is sent twice acts only once.

If an act is refused, the POST shows the form again, as things stand now, with what was typed and with the reason. Both
routes therefore show a form through the same `ShowForm` function, which takes the fields of the link or of the form.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fastapi import Response
from starlette.datastructures import QueryParams

from deadhead.base.errors import InvalidInput
from deadhead.ledger.results import Status
from deadhead.operations.waiting import wait_until_settled
from deadhead.schema.results import Outcome
from producers.api.callers import Right
from producers.api.problems import reply_for
from producers.console.drafts import INTERRUPTED
from producers.console.rendering import safe_page, see_other
from producers.console.sessions import FlashMessage, Visit
from producers.console.typed_values import InvalidField

WORKER_TIMEOUT = 10
"""How many seconds a form waits for a worker to carry out its events, before it says that they are queued."""
RESULTS_IN_A_MESSAGE = 3
"""The message after an act quotes this many of a worker's errors and results, and counts the rest."""


@dataclass(frozen=True)
class Form:
    """A form that is to be shown. A GET makes it from its link, and `act_once` from a POST that was refused."""

    visit: Visit
    fields: QueryParams
    refusal: InvalidInput | None = None

    def page(self, template: str, **context: Any) -> Response:
        """Render a template. The macros for forms get the typed values and the refusal from its context."""
        return self.visit.page(
            template,
            status=reply_for(self.refusal).status if self.refusal else 200,
            typed=self.fields,
            back=safe_page(self.fields.get("back", "")),
            problem=str(self.refusal or ""),
            problem_field=self.refusal.field if isinstance(self.refusal, InvalidField) else "",
            was_interrupted=INTERRUPTED in self.fields,
            **context,
        )


ShowForm = Callable[[Form], Response]


def act_once(
    visit: Visit, fields: QueryParams, right: Right, act: Callable[[], FlashMessage], show_form: ShowForm
) -> Response:
    """Call `act` unless this form has been acted on before, and send the person back to where they came from.

    A form is not acted on twice however things have changed since, so a reload cannot undo someone else's later act.
    """
    visit.require(right)
    sessions = visit.service.ledger.sessions
    form_id = fields.get("once", "")

    if not sessions.use_form(visit.session, form_id):
        # After a double click, the first click's message says more than this one, and so is not replaced.
        repeated = FlashMessage.success("That had been sent already, and was not done again.")
        sessions.leave_message(visit.session, *repeated, replace=False)
        return see_other(safe_page(fields.get("back", "")))

    try:
        message = act()
    except InvalidInput as refusal:
        sessions.free_form(visit.session, form_id)
        return _show_refused(Form(visit, fields, refusal), refusal, show_form)
    except Exception:
        sessions.free_form(visit.session, form_id)
        raise
    return go_back(visit, fields, message)


def go_back(visit: Visit, fields: QueryParams, message: FlashMessage) -> Response:
    """Redirect to the page that the person came from, which then shows the message."""
    visit.service.ledger.sessions.leave_message(visit.session, *message)
    return see_other(safe_page(fields.get("back", "")))


def wait_for_workers(visit: Visit, event_ids: Sequence[str]) -> list[Status | None]:
    """Wait a moment for the events to be carried out, unless no worker runs. Return their statuses in order."""
    ledger = visit.service.ledger
    timeout = WORKER_TIMEOUT if ledger.processes.workers() else 0
    statuses = wait_until_settled(ledger, event_ids, timeout)
    return [statuses[event_id] for event_id in event_ids]


def message_for(statuses: Sequence[Status]) -> FlashMessage:
    """Say how the work of settled events went, in the workers' own words."""
    sentences = [error for status in statuses for error in status.errors]
    sentences += [f"{result.subject}: {result.reason}" for status in statuses for result in status.results]
    text = ". ".join(sentences[:RESULTS_IN_A_MESSAGE])
    if len(sentences) > RESULTS_IN_A_MESSAGE:
        text += f" (and {len(sentences) - RESULTS_IN_A_MESSAGE:,} more)"
    return FlashMessage(all(map(has_succeeded, statuses)), text)


def has_succeeded(status: Status) -> bool:
    return not status.errors and all(result.outcome is Outcome.DONE for result in status.results)


def _show_refused(form: Form, refusal: InvalidInput, show_form: ShowForm) -> Response:
    try:
        return show_form(form)
    except InvalidInput:
        # Nothing is left to act on. The error page gives the first reason, and shows what was typed.
        raise refusal from None
