package customer

import (
	"bytes"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"slices"
	"time"

	"github.com/skip2/go-qrcode"

	"mmgate/gateway/api"
	"mmgate/gateway/describe"
)

var (
	//go:embed page.html
	pageText string
	//go:embed page.css
	style string

	pageTemplate = template.Must(template.New("page").Parse(pageText))
	styleHash    = sha256.Sum256([]byte(style))

	// contentPolicy lets the page make no request at all.
	contentPolicy = "default-src 'none'; img-src data:; style-src 'sha256-" + base64.StdEncoding.EncodeToString(styleHash[:]) +
		"'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)

// page is what the template shows.
type page struct {
	Text  *translation
	Style template.CSS

	Name, Status  string
	State         stateText
	Traffic, Time figure
	ShowLinks     bool
	Links         []link
}

// figure is a large value with lines of detail, and a bar if it has a Max.
type figure struct {
	Value     string
	Details   []string
	Left, Max int64
}

type link struct {
	Edge, Kind string
	URL, QR    template.URL
}

func render(a *Account, t *translation, now time.Time) ([]byte, error) {
	p := page{
		Text: t, Style: template.CSS(style), //nolint:gosec // our own file
		Name: a.Name, Status: a.Status, State: t.States[a.Status],
		Traffic: trafficLeft(a, t, now), Time: timeLeft(a.Expires, t, now),
		// A former customer must not learn each address that replaces a blocked one.
		ShowLinks: a.Status != "disabled" && a.Status != "expired",
	}
	if p.ShowLinks {
		var err error
		if p.Links, err = linksOf(a.Edges, t); err != nil {
			return nil, err
		}
	}
	var out bytes.Buffer
	err := pageTemplate.Execute(&out, &p)
	return out.Bytes(), err
}

func trafficLeft(a *Account, t *translation, now time.Time) figure {
	if a.Quota == nil {
		return figure{Value: t.NoQuota, Details: []string{fmt.Sprintf(t.Used, t.size(a.Used))}}
	}
	f := figure{Left: max(*a.Quota-a.Used, 0), Max: *a.Quota}
	f.Value = t.size(f.Left)
	f.Details = []string{fmt.Sprintf(t.UsedOf, t.size(a.Used), t.size(*a.Quota))}
	if reset, ok := nextReset(a.QuotaPeriod, now); ok && (a.Expires == nil || reset.Before(*a.Expires)) {
		f.Details = append(f.Details, fmt.Sprintf(t.Resets, t.moment(reset)))
	}
	return f
}

func nextReset(period string, now time.Time) (time.Time, bool) {
	today := now.UTC().Truncate(api.Day)
	switch period {
	case "daily":
		return today.Add(api.Day), true
	case "monthly":
		return today.AddDate(0, 1, 1-today.Day()), true
	}
	return time.Time{}, false
}

func timeLeft(expires *time.Time, t *translation, now time.Time) figure {
	const hour, day = 60 * 60, 24 * 60 * 60
	if expires == nil {
		return figure{Value: t.NoExpiry}
	}
	f := figure{Details: []string{fmt.Sprintf(t.Until, t.moment(*expires))}}
	switch seconds := expires.Unix() - now.Unix(); { // a Duration ends at 292 years
	case seconds <= 0:
		f = figure{Value: t.count(0, t.days), Details: []string{fmt.Sprintf(t.Ended, t.moment(*expires))}}
	case seconds < hour:
		f.Value = t.UnderAnHour
	case seconds < 2*day:
		f.Value = t.count(seconds/hour, t.hours)
	default:
		f.Value = t.count((seconds+day/2)/day, t.days)
	}
	return f
}

// linksOf gives each link once, since edges behind one name have the same links.
func linksOf(edges []api.EdgeLinks, t *translation) (all []link, err error) {
	const pixelsPerModule = 4
	for _, edge := range edges {
		for i, text := range describe.Links(edge.Links) {
			l := link{Edge: edge.Edge, Kind: t.SpareLink, URL: template.URL(text)} //nolint:gosec // the template would refuse tg://
			if slices.ContainsFunc(all, func(earlier link) bool { return earlier.URL == l.URL }) {
				continue
			}
			if slices.Contains(edge.Links.Web, text) {
				l.Kind = t.WebLink
			} else if i == 0 {
				l.Kind = t.MainLink
			}
			picture, err := qrcode.Encode(text, qrcode.Medium, -pixelsPerModule)
			if err != nil {
				return nil, err
			}
			l.QR = template.URL("data:image/png;base64," + base64.StdEncoding.EncodeToString(picture)) //nolint:gosec // base64
			all = append(all, l)
		}
	}
	return all, nil
}
