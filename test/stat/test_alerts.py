"""The alerts of docs/operating.md, as Prometheus evaluates them."""

import json
import pathlib
import re

from programs import run
from servers import Case

PAGE = pathlib.Path(__file__).resolve().parents[2] / "docs/operating.md"
SERVER, CLIENT = 'job="nfs-servers",instance="a",pid="1"', 'job="nfs-servers",instance="a",pid="2"'
LISTENER = f'rpcrdma_listeners{{{SERVER},fabric="verbs",state="listening"}}'
# A sample for each minute.
ZERO, ONE, BUSY, RARE, LONG_AGO = "0x30", "1x30", "0+6000x30", "0+1x30", "500x30"


def of(labels, **metrics):
    return {f"rpcrdma_{name}{{{labels}}}": values for name, values in metrics.items()}


SOUND = {
    'up{job="nfs-servers",instance="a"}': ONE,
    LISTENER: ONE,
    **of(SERVER, credits_in_use=ONE, calls_received_total=BUSY, replies_sent_total=BUSY, calls_sent_total=ZERO,
         credit_waits_total=ZERO, memory_waits_total=ZERO, errors_sent_total=LONG_AGO, process_stopped=ZERO),
    **of(CLIENT, calls_sent_total=BUSY, calls_received_total=ZERO, credit_waits_total=RARE, memory_waits_total=ZERO),
}


class Alerts(Case):
    def test_each_fires_for_its_cause_alone(self):
        home = self.directory()
        (home / "rules").write_text(re.search("rpcrdma.yml <<'END'\n(.*?)^END", PAGE.read_text(), re.S | re.M)[1])
        for change, alert in (
            ({}, None),
            ({LISTENER: "stale"}, "RdmaNotServed"),
            (of(SERVER, replies_sent_total=LONG_AGO), "RdmaServerStuck"),
            (of(SERVER, process_stopped=ONE), "RdmaServerStuck"),
            (of(CLIENT, process_stopped=ONE), None),
            (of(f'{SERVER},cause="allow"', peers_turned_away_total=RARE), "RdmaPeersTurnedAway"),
            (of(f'{SERVER},cause="handshake"', peers_turned_away_total=RARE), None),
            (of(SERVER, errors_sent_total=RARE), "RdmaCallsRefused"),
            (of(f'{SERVER},cause="locked_memory"', hint=ONE), "RdmaHint"),
            (of(CLIENT, credit_waits_total=BUSY), "RdmaCallsWait"),
            (of(SERVER, memory_waits_total=BUSY), "RdmaCallsWait"),
            (of(CLIENT, credit_waits_total=LONG_AGO) | of(f'{CLIENT},cause="credits"', hint=ONE), None),
        ):
            with self.subTest(change):
                (home / "test").write_text(json.dumps({"rule_files": ["rules"], "tests": [{
                    "interval": "1m",
                    "input_series": [{"series": name, "values": values} for name, values in (SOUND | change).items()],
                    "promql_expr_test": [{
                        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                        "eval_time": "25m",
                        "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
                    }],
                }]}))
                self.assertIn("SUCCESS", run("promtool", "test", "rules", home / "test"))
