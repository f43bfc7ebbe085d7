// JavaScript programs whose profiles are known. Usage: node known.js MODE,... SECONDS
// The modes that call native code need addon.c beside it, built as addon.node.
"use strict";

const crypto = require("crypto");
const fs = require("fs");
const threads = require("worker_threads");
const zlib = require("zlib");
/** @type {{burn: () => void, relay: (callback: () => number) => number}} */
const addon = fs.existsSync(`${__dirname}/addon.node`) && require("./addon.node");

/** @type {unknown[]} */
const kept = new Array(50000);
let sink = 0;

/** @param {number} count */
function spin(count) {
	let total = 1;
	for (let number = 0; number < count; number++) // loop
		total = (total * 3 + number) & 0xffff; // body
	return total;
}

/** @param {number} count */
function heavy(count) {
	return spin(3 * count) + 1; // heavy's call
}

/** @param {number} count */
function light(count) {
	return spin(count) + 1;
}

function native() {
	addon.burn();
}

/**
 * Calls `work` until the process has used so much more time. It chooses counts for which a call
 * takes about 200 µs, in whichever tier it runs.
 * @param {number} seconds
 * @param {(count: number) => void} work
 */
function repeat(seconds, work) {
	const end = process.cpuUsage().user + 1e6 * seconds;
	for (let count = 100; process.cpuUsage().user < end;) {
		const start = process.cpuUsage().user;
		for (let round = 0; round < 20; round++)
			work(count + Math.floor(Math.random() * count / 2));
		count = Math.ceil(count * (process.cpuUsage().user - start < 4000 ? 1.2 : 0.85));
	}
}

/** @param {number} count */
function turn(count) {
	sink ^= heavy(count) ^ light(count);
	native();
}

/** @param {number} seconds */
function alternate(seconds) {
	repeat(seconds, turn);
}

/** @param {number} count */
function litter(count) {
	for (let index = 0; index < count; index++)
		kept[index % 64 ? 0 : sink++ % kept.length] = [index, { count }];
}

/**
 * The same shares, from closures that are new each time, while the collector is busy.
 * @param {number} seconds
 */
function allocate(seconds) {
	repeat(seconds, function fresh(count) {
		const big = () => litter(3 * count);
		const small = () => litter(count);
		big();
		small();
	});
}

function callback() {
	return spin(5000) + 1;
}

/** @param {number} seconds */
function call_back(seconds) {
	repeat(seconds, function relay() {
		addon.relay(callback);
	});
}

/** @param {number} seconds */
function builtins(seconds) {
	const numbers = Array.from({ length: 100 }, (_, index) => index * 7919 % 101);
	const text = "a word, ".repeat(500);
	/** @type {(first: number, second: number) => number} */
	const compare = (first, second) => first - second + (spin(20) >> 16);
	const sort = () => numbers.slice().sort(compare);
	const match = () => /^(?:\w+[ ,]+)*!/.test(text);
	repeat(seconds, function both() {
		sort();
		match();
	});
}

/** @param {number} seconds */
function libraries(seconds) {
	const data = crypto.randomBytes(20000);
	const compress = () => zlib.deflateSync(data);
	const derive = () => crypto.pbkdf2Sync("a", "b", 1000, 32, "sha256");
	repeat(seconds, function both() {
		compress();
		derive();
	});
}

/** @param {number} seconds */
async function resume(seconds) {
	function* produce() {
		for (;;)
			yield spin(10000);
	}
	const values = produce();
	const consume = () => values.next().value;
	async function inner() {
		await null;
		sink ^= spin(10000);
	}
	for (const end = process.cpuUsage().user + 1e6 * seconds; process.cpuUsage().user < end;) {
		consume();
		await inner();
	}
}

/**
 * @param {number} depth
 * @param {() => unknown} work
 * @returns {unknown}
 */
function descend(depth, work) {
	return depth > 1 ? descend(depth - 1, work) : work();
}

/** @param {number} seconds */
function deep(seconds) {
	// It stays down there until a recorder that has fallen behind has read the stack.
	descend(1000, () => [repeat(seconds, light), nap(1)]);
}

/**
 * Two deep stacks of the same size take turns.
 * @param {number} seconds
 */
function plunge(seconds) {
	/** @type {(count: number) => unknown} */
	const left = (count) => descend(1500, () => heavy(count));
	/** @type {(count: number) => unknown} */
	const right = (count) => descend(1500, () => light(count));
	let round = 0;
	repeat(seconds, (count) => (round++ % 2 ? left : right)(count + 10000));
}

/**
 * Each pair of functions is dropped 16 pairs later, and a new one then has its addresses.
 * @param {number} seconds
 */
function unload(seconds) {
	const end = process.cpuUsage().user + 1e6 * seconds;
	for (let number = 0; process.cpuUsage().user < end; number++) {
		// Each has its own size, as in real programs.
		const padding = `(function () { return ${"x + ".repeat(Math.random() * 9)}1; });`;
		const caller = new Function(`var x; ${padding.repeat(Math.random() * 9)}
			function callee_${number}(x) {
				for (let i = 0; i < 1000; i++)
					x = (x * 3 + i) % 1001;
				return x;
			}
			return function caller_${number}(x) { return callee_${number}(x) + 1; }`)();
		kept[number % 16] = caller;
		// The fraction deoptimizes it.
		for (let round = 0; round < 600; round++)
			caller(round < 590 ? round : 0.5);
		if (number % 4 === 0)
			/** @type {any} */ (globalThis).gc();
	}
}

/** @param {number} seconds */
function wasm(seconds) {
	// (func $relay (param i32) (loop (br_if 0 (local.tee 0 (i32.sub (local.get 0) 1)))) (call 0))
	const bytes = "0061736d01000000 0108 0260000060017f00 0207 01016a01660000 0302 0101" +
		"0705 0101660001 0a12 0110 00 0340 2000 4101 6b 2200 0d00 0b 1000 0b";
	const { WebAssembly } = /** @type {any} */ (globalThis);
	const module = new WebAssembly.Module(Buffer.from(bytes.replace(/ /g, ""), "hex"));
	const { exports } = new WebAssembly.Instance(module, { j: { f: callback } });
	repeat(seconds, function enter() {
		exports.f(30000);
	});
}

/** @param {number} seconds */
function größe_名前(seconds) {
	/** @type {Record<string, (count: number) => number>} */
	const holder = {};
	holder.größe = function (count) {
		return [count].map((each) => spin(each))[0]; // anonymous
	};
	repeat(seconds, holder.größe);
}

/** @param {number} seconds */
function workers(seconds) {
	for (let number = 0; number < 2; number++)
		new threads.Worker(__filename, { argv: ["alternate", seconds] });
}

/** @param {number} seconds */
function nap(seconds) {
	Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1000 * seconds);
}

/** @type {Record<string, (seconds: number) => unknown>} */
const modes = { alternate, allocate, call_back, builtins, libraries, resume, deep, plunge, unload,
	wasm, größe_名前, workers, nap };
for (const mode of process.argv[2].split(","))
	modes[mode](Number(process.argv[3]));
// A recorder that has fallen behind can name only the functions that it has already seen.
if (threads.isMainThread)
	setTimeout(Date, 100);
