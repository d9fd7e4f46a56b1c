// Playback of one excerpt at a time.

import { sendRequest } from "./api.js";

export class Player {
  #context;
  #gainNode;
  #gainDb = 0;
  #playback = null;

  /** Plays the audio of `query`, or stops it if it is playing. Resolves once it has started. */
  async togglePlayback(query) {
    const path = `audio?${new URLSearchParams(query)}`;
    const wasPlaying = this.#playback?.path === path;
    this.stopPlayback();
    if (wasPlaying) return;
    this.#context ??= new AudioContext();
    if (!this.#gainNode) (this.#gainNode = this.#context.createGain()).connect(this.#context.destination);
    this.#context.resume();
    this.setGain(this.#gainDb);
    const playback = (this.#playback = { path, query });
    const buffer = await this.#context.decodeAudioData(await (await sendRequest(path)).arrayBuffer());
    if (this.#playback !== playback) return;
    playback.source = new AudioBufferSourceNode(this.#context, { buffer });
    playback.source.connect(this.#gainNode);
    playback.source.onended = () => this.#playback === playback && this.stopPlayback();
    playback.source.start();
    playback.startTime = this.#context.currentTime;
  }

  stopPlayback() {
    this.#playback?.source?.stop();
    this.#playback = null;
  }

  setGain(gainDb) {
    this.#gainDb = gainDb;
    if (this.#gainNode) this.#gainNode.gain.value = 10 ** (gainDb / 20);
  }

  /** Returns the track that is playing and its time within the recording, or null. */
  getPlayhead() {
    if (!this.#playback?.source) return null;
    const { query, startTime } = this.#playback;
    return { stem: query.stem, time_s: query.begin_s + (this.#context.currentTime - startTime) * query.speed };
  }
}
