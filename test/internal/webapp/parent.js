// The app's page on loopback. It joins the bridge page's port to the test, over a WebSocket.
(() => {
  const address = new URLSearchParams(location.search).get('page') ?? '';
  const frame = document.createElement('iframe');
  frame.src = address;
  frame.onload = () => {
    const { port1, port2 } = new MessageChannel();
    frame.contentWindow?.postMessage({ t: 'tproxy-init', v: 1 }, new URL(address).origin, [port2]);
    const test = new WebSocket(`ws://${location.host}/app`);
    test.binaryType = 'arraybuffer';
    test.onmessage = ({ data }) => port1.postMessage(data, [data]);
    test.onopen = () => {
      port1.onmessage = ({ data }) => test.send(data instanceof ArrayBuffer ? data : JSON.stringify(data));
    };
  };
  document.body.append(frame);
})();
