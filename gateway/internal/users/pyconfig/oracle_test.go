package pyconfig

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// grammar makes files in the parser's part of Python, and some that are wrong. <x> stands for a choice from rule x.
var grammar = map[string][]string{
	"file": {"D = <dict>\n<line><line><line>"},
	"line": {"N = <int>\n", "F = <real>  # é\n", "S = T = <text>; B = <test>\r\n", "D[<key>] = <any>\n", "D.update(<dict>, k=<int>)\n",
		"E = D\nE |= <dict>\n", "del D[<key>]\n", "P = D.pop(<key>, <any>)\n", "G = D.setdefault(<key>, <any>)\n",
		"N = 7\nN <op>= <int>\n", "\n  # note\n", "V: int = \\\n <any>\n"},
	"any":  {"<int>", "<real>", "<text>", "<test>", "None", "(<any> if <test> else <any>)", "(<any> or <any>)", "(<any> and <any>)"},
	"dict": {"{}", "{<key>: <any>}", "{\n <key> : <any>, # c\n<key>:<any>,\n}", "{**<dict>, <key>: <any>}", "dict(a=<any>)", "(<dict> | <dict>)"},
	"key":  {"'a'", `"a"`, "'b'", "1", "True", "1.0", "<text>"},
	"op":   {"+", "-", "*", "//", "%"},
	"int": {"0", "3", "17", "1_000", "0x1F", "0o17", "0b101", "00", "True", "<int> <op> <int>", "-<int>", "(<int>)", "2**10", "-2**2",
		"(3 << 4)", "int(' 4_2 ')", "int(<real>)", "<wrong>"},
	"real":  {"1.5", ".5", "2.", "1e3", "1_0.2_5E-1", "2**-1", "<int> / <int>", "<real> * <real>", "<real> - <int>", "float('2.5')"},
	"wrong": {"1", "1", "1", "1", "1", "1", "012", "1__0", "1_", "0x", "1 2", "int('x')", "nothing", "1e", "(1]", "1.2.3"},
	"text": {"'<chars>'", `"<chars>"`, "'''<chars>\n\"<chars>'''", "r'<chars>'", "U'<chars>'", "'a' \"<chars>\"", "<text> + <text>",
		"('ab' * 2)", "str(<int>)", "' aB '.strip().upper()"},
	"chars": {"", "a", "Юля", "😀", "#", `\n`, `\'`, `\"`, `\\`, `\d`, `\x41`, `\xe9`, `\101`, `\0`, `\777`, `\u0416`, `\U0001F600`, "\\\n",
		`\x4`, "<chars><chars>", "<chars><chars>"},
	"test": {"False", "(not <any>)", "(<any> == <any>)", "(<int> <= <int>)", "(<int> > <int>)", "(<any> in (1, 'a', None))",
		"(<key> not in <dict>)", "(<any> is not None)", "bool(<any>)"},
}

func generate(n int) []string {
	random, rule := rand.New(rand.NewPCG(1, 2)), regexp.MustCompile(`<[a-z]+>`)
	files := make([]string, n)
	for i := range files {
		files[i] = "<file>"
		for depth := 0; rule.MatchString(files[i]); depth++ {
			files[i] = rule.ReplaceAllStringFunc(files[i], func(name string) string {
				choices := grammar[strings.Trim(name, "<>")]
				if depth > 6 {
					return choices[0]
				}
				return choices[random.IntN(len(choices))]
			})
		}
	}
	return files
}

// oracle prints what describe would, or "error", for each file.
const oracle = `
import json, struct, sys
def describe(v):
    if isinstance(v, dict):
        return "{" + "".join(describe(k) + ":" + describe(x) + "," for k, x in v.items() if k not in ("__builtins__", "__annotations__")) + "}"
    if isinstance(v, str):
        return "s" + v.encode().hex()
    if isinstance(v, float):
        return "f" + struct.pack(">d", v + 0.0).hex()
    return "<nil>" if v is None else str(v).lower()
for source in json.load(sys.stdin.buffer):
    try:
        scope = {}
        exec(source, scope)
        print(describe(scope))
    except Exception:
        print("error")
`

func describe(v value) string {
	switch v := v.(type) {
	case *dict:
		var b strings.Builder
		for e := range v.all {
			fmt.Fprintf(&b, "%s:%s,", describe(e.key), describe(e.value))
		}
		return "{" + b.String() + "}"
	case string:
		return fmt.Sprintf("s%x", v)
	case float64:
		return fmt.Sprintf("f%016x", math.Float64bits(v+0))
	}
	return fmt.Sprint(v)
}

func TestAgreesWithPython(t *testing.T) {
	t.Parallel()
	files := generate(1500)
	input, _ := json.Marshal(files)
	cmd := exec.Command(python(t), "-W", "ignore", "-c", oracle)
	cmd.Stdin = bytes.NewReader(input)
	out, err := cmd.Output()
	answers := strings.Fields(string(out))
	if err != nil || len(answers) != len(files) {
		t.Fatalf("%d answers, %v", len(answers), err)
	}
	same := 0
	for i, source := range files {
		got := "error"
		s, err := evaluate("config.py", []byte(source), environment)
		if err == nil {
			got = describe(s.vars)
		}
		if got != answers[i] && !errors.Is(err, ErrProgram) {
			t.Errorf("%s\n   got %s (%v)\nPython %s", source, got, err, answers[i])
		} else if err == nil {
			same++
		}
	}
	if same < len(files)/2 {
		t.Errorf("only %d of %d files gave values to compare", same, len(files))
	}
}
