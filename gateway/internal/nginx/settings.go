package nginx

import (
	"slices"
	"strings"

	"mmgate/gateway/internal/config/draft"
)

// setting is a line of the config.
type setting struct {
	key   string
	value draft.Raw
	from  *directive // what to name if the value is refused; nil for its table's origin
}

// settings are the lines of one table, in order.
type settings []setting

func (s *settings) add(key string, value any, from *directive) {
	*s = append(*s, setting{key, draft.Value(value), from})
}

func (s *settings) addIf(wanted bool, key string, value any, from *directive) {
	if wanted {
		s.add(key, value, from)
	}
}

// text spells the settings as the inside of an inline table.
func (s settings) text() string {
	pairs := make([]string, len(s))
	for i, each := range s {
		pairs[i] = each.key + " = " + string(each.value)
	}
	return strings.Join(pairs, ", ")
}

// differences returns the keys that do not have the same value in both.
func (s settings) differences(other settings) (keys []string) {
	for _, each := range slices.Concat(s, other) {
		same := func(x setting) bool { return x.key == each.key && x.value == each.value }
		if !slices.Contains(keys, each.key) && (!slices.ContainsFunc(s, same) || !slices.ContainsFunc(other, same)) {
			keys = append(keys, each.key)
		}
	}
	return keys
}
