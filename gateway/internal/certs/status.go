package certs

import (
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// Status describes one certificate that is in use, or that a Source has yet to obtain.
type Status struct {
	ID                  string // its file, or a Source's name for it; no two are the same
	Names               []string
	NotBefore, NotAfter time.Time // zero while there is none
	Err                 error     // why it was not obtained or replaced, as "cause; fix"
}

// Status lists the plan's files.
func (p *Plan) Status() (all []Status) {
	listed := map[string]bool{}
	for _, e := range p.entries {
		leaf := e.cert.Load().Leaf
		s := Status{ID: e.Cert.Path, Names: Names(leaf), NotBefore: leaf.NotBefore, NotAfter: leaf.NotAfter}
		if listed[s.ID] { // with another copy of its key
			s.ID += " with " + e.Key.Path
		}
		listed[s.ID] = true
		if failure := e.failure.Load(); failure != nil {
			s.Err = *failure
		}
		all = append(all, s)
	}
	return all
}

// Status lists the files that are in force, and then the Source's certificates.
func (s *Store) Status() (all []Status) {
	if plan := s.plan.Load(); plan != nil {
		all = plan.Status()
	}
	if source := s.currentSource(); source != nil {
		all = append(all, source.Status()...)
	}
	return all
}

// Valid reports whether clients would accept the certificate's dates.
func (s Status) Valid(now time.Time) bool { return !now.Before(s.NotBefore) && !now.After(s.NotAfter) }

// Problem says what is wrong, as "cause; fix", or returns "".
func (s Status) Problem(now time.Time) string {
	// Renewal is due with a third of the lifetime left, so by a sixth it has failed for a while.
	warnWithin := min(14*24*time.Hour, s.NotAfter.Sub(s.NotBefore)/6)
	switch {
	case s.Err != nil && s.NotAfter.IsZero():
		return fmt.Sprintf("there is no certificate %s yet: %v", s.ID, s.Err)
	case s.Err != nil:
		return fmt.Sprintf("the certificate that is valid until %s cannot be replaced: %v", formatTime(s.NotAfter), s.Err)
	case s.NotAfter.IsZero():
		return fmt.Sprintf("there is no certificate %s yet; wait until it has been obtained", s.ID)
	case now.Before(s.NotBefore):
		return fmt.Sprintf("certificate %s is not valid until %s; check this host's clock", s.ID, formatTime(s.NotBefore))
	case now.After(s.NotAfter):
		return fmt.Sprintf("certificate %s expired on %s; renew it, which needs no reload", s.ID, formatTime(s.NotAfter))
	case s.NotAfter.Sub(now) < warnWithin:
		return fmt.Sprintf("certificate %s expires on %s; renew it, which needs no reload", s.ID, formatTime(s.NotAfter))
	}
	return ""
}

var (
	expiryDesc = prometheus.NewDesc("mmgate_certificate_expiry_timestamp_seconds",
		"When the certificate in use expires; 0 while there is none.", []string{"certificate"}, nil)
	failingDesc = prometheus.NewDesc("mmgate_certificate_failing",
		"1 while the certificate cannot be obtained or replaced.", []string{"certificate"}, nil)
)

// Describe implements prometheus.Collector.
func (s *Store) Describe(out chan<- *prometheus.Desc) {
	out <- expiryDesc
	out <- failingDesc
}

// Collect implements prometheus.Collector.
func (s *Store) Collect(out chan<- prometheus.Metric) {
	for _, cert := range s.Status() {
		failing := 0.0
		if cert.Err != nil {
			failing = 1
		}
		out <- prometheus.MustNewConstMetric(expiryDesc, prometheus.GaugeValue, float64(max(cert.NotAfter.Unix(), 0)), cert.ID)
		out <- prometheus.MustNewConstMetric(failingDesc, prometheus.GaugeValue, failing, cert.ID)
	}
}
