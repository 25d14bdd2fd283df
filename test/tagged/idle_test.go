package tagged

import (
	"strings"
	"testing"
	"time"

	"mmgate/test/internal/fakemiddle"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

func TestIdleLinksAreReplacedBeforeTheServerClosesThem(t *testing.T) {
	const links = 2 // one for each listed DC
	w := newRig(t, fakemiddle.Options{CloseIdle: 2 * time.Second}).startTagged("links = 1")
	// The first links show the server's limit. Later ones are closed by the gateway, if it is not stalled.
	lab.Eventually(t, "links to end before the server's limit", func() bool {
		return w.middle.OpenedLinks()-w.middle.Links()-w.middle.ClosedIdle() >= 2*links
	})
	w.viaMiddle(mt.Options{})
	if log := w.Log(); strings.Contains(log, "the ad tag is off") || strings.Contains(log, "link died") {
		t.Error("the replacement was not quiet")
	}
}
