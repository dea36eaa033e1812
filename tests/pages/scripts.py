"""Jobs to look at."""

from service.ads import JOINED, TABLES

_RATE = "COUNT(*) AS impressions, CAST(COUNT(c.id) AS DOUBLE) / COUNT(*) AS ctr"
CTR = f"""{TABLES.replace("300 ms", "5 s")}
CREATE TABLE o (`<b>window</b>` TIMESTAMP(3), ad STRING, impressions BIGINT, ctr DOUBLE)
WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'json');
INSERT INTO o SELECT TUMBLE_START(i.ts, INTERVAL '5' SECOND), i.ad, {_RATE}
FROM {JOINED} GROUP BY i.ad, TUMBLE(i.ts, INTERVAL '5' SECOND);"""


def many_reports(count):
    """Each joins within a range of its own, and so has two stages and an output. The last one joins twice."""
    tables, inserts = [], []
    for seconds in range(1, count + 1):
        columns = "window_start TIMESTAMP(3), impressions BIGINT, ctr DOUBLE"
        tables.append(f"CREATE TABLE within_{seconds} ({columns}) WITH ('connector' = 'blackhole');")
        joined = JOINED.replace("'10'", f"'{seconds}'")
        if seconds == count:
            joined += " JOIN i AS again ON again.id = i.id AND again.ts BETWEEN i.ts AND i.ts + INTERVAL '1' SECOND"
        window = "(i.ts, INTERVAL '5' SECOND)"
        query = f"SELECT TUMBLE_START{window}, {_RATE} FROM {joined} GROUP BY TUMBLE{window}"
        inserts.append(f"INSERT INTO within_{seconds} {query};")
    return "\n".join([TABLES.replace("300 ms", "1 min"), *tables, "EXECUTE STATEMENT SET BEGIN", *inserts, "END;"])
