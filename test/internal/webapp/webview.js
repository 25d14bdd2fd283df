// What an app puts into its web view. The test provides toApp, and calls toPage.
(() => {
  const toApp = /** @type {(message: string) => void} */ (Reflect.get(window, 'toApp'));
  const TelegramWebProxy = {
    /** @type {((event: {data: ArrayBuffer}) => void) | null} */
    onmessage: null,
    /** @param {unknown} value */
    postMessage(value) {
      toApp(value instanceof ArrayBuffer ? btoa(String.fromCharCode(...new Uint8Array(value))) : String(value));
    },
  };
  /** @param {string} frame in base64 */
  const toPage = (frame) => TelegramWebProxy.onmessage?.({ data: Uint8Array.from(atob(frame), (c) => c.charCodeAt(0)).buffer });
  Object.assign(window, { TelegramWebProxy, toPage });
})();
