package pyconfig

import (
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

var (
	builtins      = map[string]bool{"int": true, "float": true, "str": true, "bool": true, "dict": true, "print": true}
	stringMethods = map[string]func(string) string{"lower": strings.ToLower, "upper": strings.ToUpper, "strip": strings.TrimSpace}
	decimal       = regexp.MustCompile(`\A[-+]?\d(?:_?\d){0,400}\z`)
)

// call is the arguments of a call.
type call struct {
	args  []value
	named *dict
	line  int
}

// arg returns an argument that may be left out.
func (c call) arg(i int) value {
	if i < len(c.args) {
		return c.args[i]
	}
	return nil
}

func (c call) takes(least, most int) bool {
	return least <= len(c.args) && len(c.args) <= most && len(c.named.entries) == 0
}

func (s *scope) callFunction(name symbol, c call) value {
	switch name {
	case "os.environ.get", "os.getenv":
		if e, ok := c.named.get("default"); ok && len(c.args) == 1 && len(c.named.entries) == 1 {
			c.args, c.named = append(c.args, e.value), newDict()
		}
		if key, ok := c.arg(0).(string); ok && c.takes(1, 2) {
			if text, set := s.environment(key); set {
				return text
			}
			s.warn(c.line, "the variable %q is not in mmgate's environment, so the file's default is used; "+
				"if the worker has it, set it here too", hideSecrets(key))
			return c.arg(1)
		}
	case "int", "float", "str", "bool":
		if c.takes(1, 1) {
			return s.convert(name, c.args[0], c.line)
		}
	case "dict":
		if len(c.args) <= 1 {
			return s.merge(newDict(), c)
		}
	case "print":
		return nil
	}
	failProgram(c.line, "a call of %s", name)
	return nil
}

func (s *scope) merge(d *dict, c call) *dict {
	for _, from := range c.args {
		s.update(d, from, c.line)
	}
	return s.update(d, c.named, c.line)
}

func (s *scope) convert(to symbol, v value, line int) value {
	text, isText := v.(string)
	s.spend(float64(len(text)), line)
	n, isWhole := asInt(v)
	f, isNumber := asFloat(v)
	_, isBool := v.(bool)
	switch trimmed := strings.TrimSpace(text); {
	case to == "bool":
		return truth(v)
	case to == "str" && isText:
		return text
	case to == "str" && isWhole && !isBool:
		return strconv.FormatInt(n, 10)
	case to == "str":
		failProgram(line, "str() of %s", kindOf(v))
	case to == "int" && isWhole:
		return n
	case to == "int" && isNumber && !math.IsNaN(f) && !math.IsInf(f, 0):
		whole, _ := big.NewFloat(f).Int(nil)
		return narrow(whole)
	case to == "int" && decimal.MatchString(trimmed):
		whole, _ := new(big.Int).SetString(strings.ReplaceAll(trimmed, "_", ""), 10)
		return narrow(whole)
	case to == "float" && isNumber:
		return f
	case to == "float":
		if f, err := strconv.ParseFloat(trimmed, 64); err == nil {
			return f
		}
	}
	fail(line, "%s() is given %s that is not a number; correct it, or the environment variable that it comes from", to, kindOf(v))
	return nil
}

func (s *scope) callMethod(receiver value, name string, c call) value {
	switch r := receiver.(type) {
	case symbol:
		return s.callFunction(r+"."+symbol(name), c)
	case string:
		if method := stringMethods[name]; method != nil && c.takes(0, 0) {
			s.spend(float64(len(r)), c.line)
			return method(r)
		}
	case *dict:
		switch {
		case name == "update" && len(c.args) <= 1:
			s.merge(r, c)
			return nil
		case (name == "get" || name == "pop" || name == "setdefault") && c.takes(1, 2):
			return s.lookUp(r, name, c)
		}
	}
	failProgram(c.line, "a call of .%s on %s", name, kindOf(receiver))
	return nil
}

func (s *scope) lookUp(d *dict, method string, c call) value {
	key := hashable(c.args[0], c.line)
	e, found := d.get(key)
	switch {
	case method == "pop" && (found || len(c.args) == 1):
		defer d.remove(key)
		return s.item(d, key, c.line)
	case found:
		return e.value
	case method == "setdefault":
		d.set(c.args[0], c.arg(1), c.line)
	}
	return c.arg(1)
}

// item is container[key].
func (s *scope) item(container, key value, line int) value {
	if d, ok := container.(*dict); ok {
		e, found := d.get(hashable(key, line))
		if !found {
			fail(line, "the dict has no such key; add the key, or remove the line")
		}
		return e.value
	}
	name, isText := key.(string)
	if module, _ := container.(symbol); module != "os.environ" || !isText {
		failProgram(line, "an index into %s", kindOf(container))
	}
	text, set := s.environment(name)
	if !set {
		fail(line, "the variable %q is not in mmgate's environment; set it as the worker has it", name)
	}
	return text
}
