"""doctor: is everything there that this policy needs?"""

import typer

from producers.cli.app import Format, Output, PolicyFile, app


@app.command(epilog="Example: deadhead doctor -o json")
def doctor(output: Output = Format.TABLE, _policy: PolicyFile = None) -> None:
    """Check Redis, workers, clusters, CRDs, permissions and the broker, and say how to mend each."""
    from dataclasses import asdict

    from deadhead.policy import load_policy
    from producers.cli.output import print_json, print_table
    from producers.doctor.clusters import examine_clusters
    from producers.doctor.kyma import examine_kyma
    from producers.doctor.ledger import examine_ledger

    policy = load_policy()
    findings = [*examine_ledger(policy), *examine_clusters(policy), *examine_kyma(policy)]
    if output is Format.JSON:
        print_json({"checks": [asdict(each) for each in findings]})
    else:
        rows: list[tuple[str, str, str]] = []
        for each in findings:
            rows.append((each.status, each.check, each.detail))
            if each.remedy:
                rows.append(("", "", f"-> {each.remedy}"))
        print_table(("STATUS", "CHECK", "DETAIL"), rows)
    raise typer.Exit(int(any(each.status == "failed" for each in findings)))
