"""Expressions with Kubernetes' functions, and their answers. Both Deadhead and a real API server are held to them."""

SPEC = {
    "memory": "1536Mi",
    "image": "shop/web:v1.12.3-rc.1",
    "ports": [80, 443, 80],
    "mixed": [2, 0.5, 3],
    "none": [],
    "names": ["a", "b"],
    "parts": [{"on": 1}, {"on": True}],
    "times": ["2024-03-01T00:00:00Z", "2024-03-01T01:30:00.25+01:00", "2023-01-01T00:00:00Z"],
    "word": "s3cret(",
}
"""The `spec` of the object that the expressions read."""


def _each(template, texts):
    return [template.replace("TEXT", repr(text)) for text in texts]


TRUE = [
    # Quantities
    *_each("isQuantity(TEXT)", ["0", "+1", "-1.5Gi", ".5", "1.", "1.G", "1e3", "1E-3", "1E", "5n", "007", "Mi", "-"]),
    *_each("!isQuantity(TEXT)", ["", "1K", "1ki", "1 Gi", " 1", "1\n", "1,5", "1e", "1e1.5", "1Gb", "1e3k", "Pi"]),
    *_each("!isQuantity(TEXT)", ["NaN", "1_000", "0x10", "\u0661", "--1", "1.2.3"]),
    *_each("quantity(TEXT).isInteger()", ["0", "50k", "1.5k", "1Gi", "99Ti", "9E", "-3", "1e18", "99999Gi"]),
    *_each("!quantity(TEXT).isInteger()", ["1.5", "1.0", "1000m", "1.5Gi", "100Ti", "1Pi", "10E", "1" + "0" * 18]),
    "quantity(object.spec.memory) == quantity('1.5Gi')",
    "quantity('1') == quantity('1000m') && quantity('1k') != quantity('1Ki')",
    "quantity('1') in [quantity('1000m')]",
    "quantity(object.spec.memory).isGreaterThan(quantity('1.6G'))",
    "!quantity('1').isLessThan(quantity('1')) && !quantity('1').isGreaterThan(quantity('1'))",
    "quantity('9007199254740992').isLessThan(quantity('9007199254740993'))",
    "quantity('1e40').add(quantity('1n')).isGreaterThan(quantity('1e40'))",
    "quantity('0.1').add(quantity('0.2')) == quantity('0.3')",
    "quantity('0.1n') == quantity('1n') && quantity('-0.1n') == quantity('-1n')",
    "quantity('9Ei') == quantity('9223372036854775807')",
    "[quantity('200M').compareTo(quantity('0.2G')), quantity('1M').compareTo(quantity('1Mi'))] == [0, -1]",
    "quantity('50k').add(20).sub(quantity('100k')).sub(-50000).asInteger() == 20",
    "!quantity('500m').add(quantity('500m')).isInteger() && quantity('0m').add(1).isInteger()",
    "!quantity('9E').add(quantity('9E')).isInteger()",
    "[sign(quantity('-1m')), sign(quantity('0')), sign(quantity('2Gi'))] == [-1, 0, 1]",
    "quantity('1.5Ki').asApproximateFloat() == 1536.0 && quantity('250m').asApproximateFloat() == 0.25",
    "quantity('-1e400').asApproximateFloat() == double('-Inf')",
    # Semantic versions
    *_each("isSemver(TEXT)", ["0.0.0", "1.2.3-rc.1+build.05", "1.2.3--", "1.2.3-0a", "18446744073709551615.0.0"]),
    *_each("!isSemver(TEXT)", ["", "v1.2.3", "1.2", "01.2.3", "1.2.3-01", "1.2.3-", "1.2.3+", "1.2.3\n", "1.2.3.4"]),
    *_each("!isSemver(TEXT)", ["18446744073709551616.0.0", "1.0.0-18446744073709551616", "x" * 300]),
    *_each("isSemver(TEXT, true)", ["v1", "1.2", "v01.02.03", "00.0.00-rc", "1.2.-rc"]),
    *_each("!isSemver(TEXT, true)", ["", "v", "V1", "vv1", " 1", "1.2-rc", "1+b", "1.", "1..2", "latest", "1.2.3-01"]),
    "!isSemver('v1', false) && semver('v01.2', true) == semver('1.2.0', false)",
    "[semver('1.2.3').major(), semver('1.2.3').minor(), semver('1.2.3').patch()] == [1, 2, 3]",
    "semver('1.9.0').isLessThan(semver('1.10.0')) && semver('1.0.0').isGreaterThan(semver('1.0.0-rc.1'))",
    "semver('1.0.0-rc.2').isLessThan(semver('1.0.0-rc.10')) && semver('1.0.0-9').isLessThan(semver('1.0.0-a'))",
    "semver('1.0.0-a').compareTo(semver('1.0.0-a.0')) == -1 && semver('2.0.0').compareTo(semver('1.0.0')) == 1",
    "semver('1.0.0+a') == semver('1.0.0+b') && semver('1.0.0-a') != semver('1.0.0-b')",
    "semver(object.spec.image.find('v[0-9].*'), true).isLessThan(semver('1.12.3'))",
    # Regular expressions
    "'abc 123'.find('[0-9]+') == '123' && 'abc'.find('x') == '' && 'abc 123'.find('[0-9]*') == ''",
    "'a1 b2'.findAll('([a-z])([0-9])') == ['a1', 'b2'] && 'a'.findAll('x') == []",
    "'1 2 3'.findAll('[0-9]', 2) == ['1', '2'] && '1'.findAll('1', 0) == [] && '11'.findAll('1', -5) == ['1', '1']",
    "'12 é 45'.findAll('[0-9]*') == ['12', '', '', '45']",
    r"'a bc'.findAll(r'\b') == ['', '', '', ''] && ''.findAll('') == [''] && 'aa'.findAll('^a') == ['a']",
    r"'é1'.find(r'\pL') == 'é' && 'é1'.find(r'\w') == '1' && 'a\n'.find('a$') == '' && 'Ab'.find('(?i)a|ab') == 'A'",
    f"'{'a' * 100}!'.find('^(a+)+$') == ''",  # An engine that backtracks would never finish this.
    # Lists
    "[1, 2, 2].isSorted() && !object.spec.ports.isSorted() && object.spec.none.isSorted() && ['Z', 'a'].isSorted()",
    "object.spec.ports.sum() == 603 && object.spec.none.sum() == 0 && [0.5, 0.25].sum() + 1.0 == 1.75",
    "[1u, 2u].sum() + 1u == 4u && [18446744073709551615u, 1u].max() == 18446744073709551615u",
    "[duration('1h'), duration('-90m'), duration('1ms')].sum() == duration('-29m59.999s')",
    "object.spec.none.map(n, duration(n)).sum() == duration('0s')",
    "object.spec.none.map(n, double(n)).sum() + 1.0 == 1.0",
    "object.spec.ports.min() == 80 && object.spec.ports.max() == 443 && object.spec.names.max() == 'b'",
    "object.spec.mixed.min() == 0.5 && object.spec.mixed.max() == 3",
    "[true, false].max() && [b'b', b'a'].min() == b'a' && [duration('1s'), duration('1m')].max() == duration('60s')",
    "object.spec.times.map(t, timestamp(t)).max() == timestamp('2024-03-01T00:30:00.25Z')",
    "dyn(object.spec.times.map(t, timestamp(t))).min().getFullYear() == 2023",
    "'é.max()' != '' && -[[1, 2].max( ), [5].min( // )\n)].sum() == -7",
    "[[1, 2], [3]].map(r, r.sum()) == [3, 3] && optional.of([1, 2].max()).optMap(n, [n, 1].sum()).value() == 3",
    "object.spec.ports.indexOf(80) == 0 && object.spec.ports.lastIndexOf(80) == 2 && [1].lastIndexOf(2) == -1",
    "object.spec.names.indexOf('b') == 1 && object.spec.image.indexOf('/') == 4 && 'aba'.lastIndexOf('a') == 2",
    "object.spec.ports.indexOf(443.0) == 1 && object.spec.ports.indexOf('80') == -1",
    "object.spec.parts.indexOf({'on': true}) == 1 && [[1], [1, 2]].indexOf([1, 2]) == 1",
    "object.spec.parts.map(part, part.?size.orValue(2)).sum() == 4",
    "[quantity('2'), quantity('1')].indexOf(quantity('1000m')) == 1",
    "object.spec.ports.map(p, quantity(string(p) + 'k').asInteger()).sum() == 603000",
]

ERRORS = [
    "quantity(object.spec.word) == quantity('1')",
    "quantity(object.spec.ports[0]) == quantity('80')",
    "quantity('1.5').asInteger() == 1",
    "quantity('10E').asInteger() == 1",
    "object.spec.memory.isLessThan(quantity('1'))",
    "object.spec.parts[0].isInteger()",
    "dyn(quantity('1')).isLessThan(semver('1.0.0'))",
    "semver(object.spec.word).major() == 1",
    "semver(object.spec.word, true).major() == 1",
    "'a'.find(object.spec.word) == ''",
    "'a'.findAll(object.spec.word, 0) == []",
    "object.spec.none.min() == 0",
    "object.spec.none.max() == 0",
    "object.spec.parts.max() == 0",
    "object.spec.parts.isSorted()",
    "object.spec.names.sum() == 0",
    "object.spec.mixed.sum() == 5.5",
    "object.spec.word.max() == 't'",
    "[9223372036854775807, 1, -1].sum() == 0",
]
"""These compile, and fail when they are evaluated."""
