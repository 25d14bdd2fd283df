// Package subdomain makes and recognises the names that users get below a wildcard domain.
package subdomain

import (
	"math/rand/v2"
	"strconv"
	"strings"
)

// Users is how many users share a name. An event loop tries that many in some microseconds, and a
// name that many people visit says little about any of them.
const Users = 60

var (
	services = strings.Fields(`api app assets auth blog cache cdn chat cloud content data dl docs download edge feed
		files forum gw help host images img lb live login mail maps media mirror mobile news node origin photo portal
		push res search secure shop srv static stats storage store stream sync thumbs update upload video web www`)
	qualifiers = strings.Fields(`a ams ap app asia b beta blue c central de dev east edge eu ext fra global green int lon
		main net new nl north par pool prod pub s sg south stage uk us v west`)
)

// Random returns one of about 200,000 ordinary-looking names below base, such as "cdn-west12.example.org".
// They follow no sequence, so that the first names in use do not give a gateway away.
func Random(base string) string {
	label := services[rand.IntN(len(services))]
	if i := rand.IntN(len(qualifiers) + 8); i < len(qualifiers) {
		label += "-" + qualifiers[i]
	}
	return label + strconv.Itoa(1+rand.IntN(99)) + "." + base
}

// Below reports whether "*." + base covers name, as it would in a certificate: with exactly one more label.
// Both are in lower case.
func Below(name, base string) bool {
	label, rest, _ := strings.Cut(name, ".")
	return label != "" && base != "" && rest == base
}
