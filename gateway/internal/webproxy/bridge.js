// The bridge page. It passes frames between the app and the server, and never looks into DATA.
(() => {
  'use strict';

  /** @typedef {Uint8Array<ArrayBuffer>} Bytes */
  /** @typedef {{t: string, [key: string]: unknown}} Control */
  /** @typedef {{frame(frame: Bytes): void, control(message: Control): void}} App */
  /** @typedef {{send(frame: Bytes): void, close(): void}} Carrier */
  /** @typedef {{postMessage(value: string | ArrayBuffer): void, onmessage: ((event: {data: unknown}) => void) | null}} WebViewObject */

  const OPEN = 1, DATA = 2, CLOSE = 3, WINDOW = 4, HELLO = 0x10;
  const HEADER = 8, MAX_PAYLOAD = 1 << 20;

  const BATCH_BYTES = 512 << 10, BATCH_FRAMES = 1024; // of one request
  const GRANT_AT = 1 << 20; // less credit than this waits for a request that is sent anyway

  // In milliseconds. The server holds a poll for 25 s, and forgets a silent session after 90.
  const ANSWER_TIME = 15e3, POLL_TIME = 25e3 + ANSWER_TIME, RETRY_TIME = 90e3;
  const SLOWEST_UPLOAD = 8; // bytes a millisecond

  const base = location.pathname;
  const nonce = /^#android=([\w-]{43})$/.exec(location.hash)?.[1];
  let token = document.currentScript?.dataset.token;
  history.replaceState(null, '', base);

  /** @type {App | undefined} */
  let app;
  /** @type {Carrier | undefined} */
  let carrier;
  /** @type {Set<AbortController>} */
  const requests = new Set();
  let state = '', greeted = false, closed = false;

  /** An error that trying again cannot fix. */
  class Fatal extends Error {}

  /** @param {Bytes} bytes */
  const view = (bytes) => new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  /** @param {Bytes} frame */
  const streamOf = (frame) => view(frame).getUint32(0) & 0xffffff;

  /**
   * @param {number} type
   * @param {number} stream
   * @param {number} [credit]
   */
  function controlFrame(type, stream, credit) {
    const frame = new Uint8Array(credit ? HEADER + 4 : HEADER);
    view(frame).setUint32(0, type << 24 | stream);
    view(frame).setUint32(4, frame.length - HEADER);
    if (credit) view(frame).setUint32(HEADER, credit);
    return frame;
  }

  /** Cuts bytes into frames, however they arrive. Each frame gets a buffer of its own. */
  class Splitter {
    /** @param {(frame: Bytes) => void} onFrame */
    constructor(onFrame) {
      this.onFrame = onFrame;
      this.part = new Uint8Array(HEADER);
      this.have = 0;
    }

    /** @param {Uint8Array} bytes */
    push(bytes) {
      while (bytes.length > 0) {
        const taken = bytes.subarray(0, this.part.length - this.have);
        this.part.set(taken, this.have);
        this.have += taken.length;
        bytes = bytes.subarray(taken.length);
        if (this.have === this.part.length) this.advance();
      }
    }

    advance() {
      const part = this.part, length = view(part).getUint32(4);
      if (length > MAX_PAYLOAD) throw new Fatal('a frame is too long');
      if (part.length < HEADER + length) {
        this.part = new Uint8Array(HEADER + length);
        this.part.set(part);
        return;
      }
      this.part = new Uint8Array(HEADER);
      this.have = 0;
      this.onFrame(part);
    }

    /** @param {ArrayBuffer} batch */
    pushBatch(batch) {
      this.push(new Uint8Array(batch));
      if (this.have > 0) throw new Fatal('a frame is cut short');
    }
  }

  /** @param {string} next */
  function setState(next) {
    if (state !== next && !closed) app?.control({ t: 'status', state: next });
    state = next;
  }

  /**
   * @param {string} method
   * @param {string} route
   * @param {Record<string, string>} headers
   * @param {RequestInit} more
   */
  function call(method, route, headers, more) {
    return fetch(`${base}api/v1/${route}`, {
      method, headers: { Authorization: `Bearer ${token}`, ...headers },
      mode: 'same-origin', credentials: 'omit', cache: 'no-store', redirect: 'error', referrerPolicy: 'no-referrer', ...more,
    });
  }

  /**
   * Posts the same request until its answer has been read.
   * @template T
   * @param {string} route
   * @param {Record<string, string>} headers
   * @param {Bytes | null} body
   * @param {(answer: Response, progress: () => void) => Promise<T> | T} read
   * @returns {Promise<T>}
   */
  async function post(route, headers, body, read) {
    if (body) headers['Content-Type'] = 'application/octet-stream';
    let giveUp = 0;
    for (let pause = 100; !closed; pause = Math.min(2 * pause, 3000)) {
      const request = new AbortController();
      let timer = setTimeout(() => request.abort(), body ? ANSWER_TIME + body.length / SLOWEST_UPLOAD : POLL_TIME);
      const progress = () => {
        clearTimeout(timer);
        timer = setTimeout(() => request.abort(), ANSWER_TIME);
        giveUp = 0;
      };
      requests.add(request);
      try {
        const answer = await call('POST', route, headers, { body, signal: request.signal });
        if (answer.ok) {
          const result = await read(answer, progress);
          if (carrier) setState('connected');
          return result;
        }
        if (answer.status < 500 && answer.status !== 408 && answer.status !== 429) throw new Fatal('the session is gone');
      } catch (error) {
        if (error instanceof Fatal) throw error;
        if (carrier) setState('reconnecting');
      } finally {
        clearTimeout(timer);
        requests.delete(request);
      }
      giveUp = giveUp || Date.now() + RETRY_TIME;
      if (Date.now() > giveUp) break;
      await new Promise((resume) => setTimeout(resume, pause * (1 + Math.random())));
    }
    throw new Fatal('the server does not answer');
  }

  /** One stream's requests: a numbered upload and a poll, one of each at a time. */
  class Lane {
    /**
     * @param {number} id
     * @param {() => void} onEnd
     */
    constructor(id, onEnd) {
      this.id = id;
      this.onEnd = onEnd;
      /** @type {Bytes[]} */
      this.queue = [];
      this.credit = this.seq = this.cursor = 0;
      this.started = this.uploading = this.ended = false;
    }

    /**
     * OPEN waits for the first DATA, which always follows, to save a round trip.
     * @param {Bytes} frame
     */
    send(frame) {
      if (frame[0] === WINDOW) this.credit += view(frame).getUint32(HEADER);
      else this.queue.push(frame);
      if (frame[0] === CLOSE) this.end();
      if (frame[0] === DATA && !this.started) {
        this.started = true;
        this.download().catch(fail);
      }
      if (this.started && !this.uploading) this.upload().catch(fail);
    }

    end() {
      if (!this.ended) this.onEnd();
      this.ended = true;
    }

    async upload() {
      this.uploading = true;
      while (this.queue.length > 0 || this.credit >= GRANT_AT) {
        const body = this.takeBatch();
        await post('up', { 'X-Lane-ID': `${this.id}`, 'X-Up-Seq': `${++this.seq}` }, body, () => {});
        app?.control({ t: 'traffic', up: body.length, down: 0 });
      }
      this.uploading = false;
    }

    takeBatch() {
      if (this.credit > 0) this.queue.unshift(controlFrame(WINDOW, this.id, this.credit));
      this.credit = 0;
      let count = 0, size = 0;
      while (count < Math.min(this.queue.length, BATCH_FRAMES) && size < BATCH_BYTES) size += this.queue[count++].length;
      const body = new Uint8Array(size);
      size = 0;
      for (const frame of this.queue.splice(0, count)) {
        body.set(frame, size);
        size += frame.length;
      }
      return body;
    }

    async download() {
      while (await this.poll());
      this.deliver(controlFrame(CLOSE, this.id));
    }

    /**
     * Frames go to the app as they arrive. A batch that breaks off comes again whole, and those are skipped.
     * @returns {Promise<boolean>} whether the lane is still open
     */
    poll() {
      let delivered = 0;
      return post('down', { 'X-Lane-ID': `${this.id}`, 'X-Down-Cursor': `${this.cursor}` }, null, async (answer, progress) => {
        if (answer.status === 204 || !answer.body) return !answer.headers.has('X-Lane-Closed');
        if (Number(answer.headers.get('X-Down-Cursor')) !== this.cursor + 1) throw new Fatal("the answer is not the server's");
        let seen = 0, size = 0;
        const splitter = new Splitter((frame) => {
          if (++seen <= delivered) return;
          delivered = seen;
          this.deliver(frame);
        });
        const reader = answer.body.getReader();
        for (let part = await reader.read(); !part.done; part = await reader.read()) {
          progress();
          size += part.value.length;
          splitter.push(part.value);
        }
        if (splitter.have > 0 || seen === 0) throw new Error('the batch broke off');
        this.cursor++;
        app?.control({ t: 'traffic', up: 0, down: size });
        return true;
      });
    }

    /** @param {Bytes} frame */
    deliver(frame) {
      if (this.ended) return;
      if (frame[0] === CLOSE) {
        this.queue = [];
        this.end();
      }
      app?.frame(frame);
    }
  }

  /** @returns {Carrier} */
  function overHTTPS() {
    /** @type {Map<number, Lane>} */
    const lanes = new Map();
    const control = new Lane(0, () => {});
    // With no stream open, only a poll of lane 0 keeps the session.
    const keepSession = async () => {
      if (control.started) return;
      control.started = true;
      while (lanes.size === 0) await control.poll();
      control.started = false;
    };
    keepSession().catch(fail);
    return {
      send(frame) {
        const id = streamOf(frame);
        if (frame[0] === OPEN) {
          lanes.set(id, new Lane(id, () => {
            lanes.delete(id);
            keepSession().catch(fail);
          }));
        }
        lanes.get(id)?.send(frame);
      },
      close: () => lanes.clear(),
    };
  }

  /** @returns {Promise<Carrier>} */
  function overWebSocket() {
    const socket = new WebSocket(`wss://${location.host}${base}api/v1/ws`, `tproxy-v1.${token}`);
    const splitter = new Splitter((frame) => app?.frame(frame));
    socket.binaryType = 'arraybuffer';
    socket.onmessage = (event) => guard(() => splitter.pushBatch(event.data));
    socket.onclose = fail;
    return new Promise((resolve) => {
      socket.onopen = () => resolve({ send: (frame) => socket.send(frame), close: () => socket.close() });
    });
  }

  /** @param {Bytes} hello */
  async function openSession(hello) {
    const { headers, welcome } = await post('session', {}, hello, async (answer) => ({ headers: answer.headers, welcome: await answer.arrayBuffer() }));
    token = headers.get('X-Session-Token') ?? '';
    carrier = headers.get('X-Carrier-Mode') === 'websocket' ? await overWebSocket() : overHTTPS();
    app?.frame(new Uint8Array(welcome));
    setState('connected');
  }

  const fromApp = new Splitter((frame) => {
    if (carrier) {
      carrier.send(frame);
    } else if (frame[0] === HELLO && !greeted) {
      greeted = true;
      openSession(frame).catch(fail);
    } else {
      throw new Fatal('a frame came before WELCOME');
    }
  });

  /** @param {unknown} message */
  function onAppMessage(message) {
    if (closed) return;
    if (message instanceof ArrayBuffer) fromApp.pushBatch(message);
    else if (/** @type {Control | null} */ (message)?.t === 'close') close();
  }

  /** @param {() => void} action */
  function guard(action) {
    try {
      action();
    } catch {
      fail();
    }
  }

  /** The app answers this by loading the page again. */
  function fail() {
    setState('failed');
    app?.control({ t: 'close' });
    close();
  }

  function close() {
    if (closed) return;
    closed = true;
    app = undefined;
    for (const request of requests) request.abort();
    if (!carrier) return;
    call('DELETE', 'session', {}, { keepalive: true }).catch(() => {}); // the session also ends by itself
    carrier.close();
  }

  /** @param {WebViewObject} webView */
  function connectWebView(webView) {
    app = {
      frame: (frame) => webView.postMessage(frame.buffer),
      control(message) {
        if (message.t !== 'traffic') webView.postMessage(JSON.stringify(message)); // nothing shows it there
      },
    };
    webView.onmessage = ({ data }) => guard(() => onAppMessage(typeof data === 'string' ? JSON.parse(data) : data));
    app.control({ t: 'tproxy-android-init', v: 1, nonce });
    setState('connecting');
  }

  /** @param {MessageEvent} event */
  function connectParent({ source, origin, data, ports }) {
    if (app || closed || source !== parent || !/^http:\/\/127\.0\.0\.1:\d+$/.test(origin)) return;
    if (data?.t !== 'tproxy-init' || data.v !== 1 || Object.keys(data).length !== 2 || ports.length !== 1) return;
    const [port] = ports;
    app = { frame: (frame) => port.postMessage(frame.buffer, [frame.buffer]), control: (message) => port.postMessage(message) };
    port.onmessage = (event) => guard(() => onAppMessage(event.data));
    setState('connecting');
  }

  const webView = /** @type {{TelegramWebProxy?: WebViewObject}} */ (/** @type {unknown} */ (window)).TelegramWebProxy;
  if (nonce && webView) connectWebView(webView);
  else addEventListener('message', connectParent);
  addEventListener('pagehide', close);
})();
