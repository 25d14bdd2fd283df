package panel

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"mmgate/gateway/api"
)

const pageSize = 50

// option is one entry of a list to choose from.
type option struct{ Value, Label string }

// filters have the API's own query as their value.
var filters = []option{
	{"", "All users"}, {"online=true", "Online"}, {"status=ok", "Active"},
	{"expires_within_secs=259200", "Expiring in 3 days"}, {"expires_within_secs=604800", "Expiring in 7 days"}, {"used_over_percent=80", "Over 80% of quota"},
	{"status=quota", "Quota spent"}, {"status=expired", "Expired"}, {"status=disabled", "Disabled"},
}

// orders have the API's sort key as their value, after a "-" if it is reversed.
var orders = []option{
	{"", "Name, A to Z"}, {"-name", "Name, Z to A"}, {"expires", "Expires first"}, {"-expires", "Expires last"},
	{"used", "Most used"}, {"-used", "Least used"}, {"connections", "Most connections"}, {"-connections", "Fewest connections"},
}

func hasOption(options []option, value string) bool {
	return slices.ContainsFunc(options, func(o option) bool { return o.Value == value })
}

// listing says which page of users is shown.
type listing struct {
	Search, Filter, Sort string
	Number               int // from 1
}

func readListing(form url.Values) (listing, error) {
	l := listing{Search: strings.TrimSpace(form.Get("search")), Filter: form.Get("filter"), Sort: form.Get("sort")}
	number, err := strconv.ParseUint(cmp.Or(form.Get("page"), "1"), 10, 24)
	if err != nil || !hasOption(filters, l.Filter) || !hasOption(orders, l.Sort) {
		return l, badRequest("the address names a filter, an order or a page that does not exist")
	}
	l.Number = max(int(number), 1)
	return l, nil
}

// filter returns the API's query for the users on all pages.
func (l listing) filter() url.Values {
	query, _ := url.ParseQuery(l.Filter) // one of filters
	if l.Search != "" {
		query.Set("search", l.Search)
	}
	return query
}

// Address returns the address of a page with this listing, and more pairs.
func (l listing) Address(page string, pairs ...string) string {
	number := ""
	if l.Number > 1 {
		number = strconv.Itoa(l.Number)
	}
	return address(page, append(pairs, "search", l.Search, "filter", l.Filter, "sort", l.Sort, "page", number)...)
}

// Turned is the address of the page so many after this one.
func (l listing) Turned(by int) string {
	l.Number += by
	return l.Address("users")
}

// heading is that of a column which can be sorted.
type heading struct {
	Label, Address string
	Order          string // for aria-sort
}

// Heading leads to the order by key, or to its reverse if that is the present one.
func (l listing) Heading(label, key string) heading {
	h, present := heading{Label: label, Order: "none"}, cmp.Or(l.Sort, "name")
	l.Sort, l.Number = key, 1
	if present == key {
		l.Sort = "-" + key
	} else if key == "name" {
		l.Sort = ""
	}
	if strings.TrimPrefix(present, "-") == key {
		h.Order = "ascending"
		if mostFirst := key == "used" || key == "connections"; mostFirst == (present == key) {
			h.Order = "descending"
		}
	}
	h.Address = l.Address("users")
	return h
}

type usersPage struct {
	listing
	Filters, Orders    []option
	Rows               []api.UserRow
	First, Last, Total int
}

func listUsers(r *request) error {
	l, err := readListing(r.Form)
	if err != nil {
		return err
	}
	offset, query := (l.Number-1)*pageSize, l.filter()
	key, reverse := strings.CutPrefix(cmp.Or(l.Sort, "name"), "-")
	query.Set("sort", key)
	query.Set("reverse", strconv.FormatBool(reverse))
	query.Set("offset", strconv.Itoa(offset))
	query.Set("limit", strconv.Itoa(pageSize))
	answer, err := api.CallEnvelope[[]api.UserRow](r.Context(), r.api, http.MethodGet, "/v1/selection?"+query.Encode(), nil)
	if err != nil {
		return err
	}
	total := *answer.Total
	if offset > 0 && offset >= total { // its users have gone
		l.Number = (total + pageSize - 1) / pageSize
		http.Redirect(r.w, r.Request, l.Address("users"), http.StatusSeeOther)
		return nil
	}
	return r.render(http.StatusOK, "users", "Users", usersPage{l, filters, orders, answer.Data, offset + 1, offset + len(answer.Data), total})
}
